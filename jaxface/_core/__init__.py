"""What the numerical modules share: input checks, labels, chunking and linear algebra."""
