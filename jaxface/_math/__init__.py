"""Pure JAX helpers."""
