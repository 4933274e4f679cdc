"""Rewrites PTX so that a kernel's bugs hurt only its tenant. docs/architecture.md has the scheme."""
