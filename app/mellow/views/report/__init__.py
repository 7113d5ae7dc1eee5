"""One file with all that another developer needs in order to reproduce a trace."""
