"""The lab's words and rules, free of I/O."""
