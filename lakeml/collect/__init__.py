"""From a probe config to a field table, a bcc program and a trace."""
