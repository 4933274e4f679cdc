"""The host's side: the C core, the interpreter, locks and threads."""
