"""Exit statuses of the lepcvx command."""

EXIT_SUCCESS = 0
EXIT_INVALID_INPUT = 2
EXIT_NOT_CERTIFIED = 3
# What a shell reports for a process that SIGINT or SIGPIPE ended.
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
