"""What runs on the host: input checks, threads, buffers and the choice of shapes."""
