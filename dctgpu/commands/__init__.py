"""The public functions: each validates its arguments, and composes the layers below."""
