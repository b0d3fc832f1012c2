"""One dual problem, and the methods that solve and differentiate it. All of it is pure."""
