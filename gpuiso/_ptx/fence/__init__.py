"""Rewrites PTX so that a kernel's bugs hurt only its tenant. See docs/architecture.md."""
