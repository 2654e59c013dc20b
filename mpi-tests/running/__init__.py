"""One job: its units, ranks and memory."""
