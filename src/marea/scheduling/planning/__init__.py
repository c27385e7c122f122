"""Jobs that bring an application file, and start on the machines that a search chooses."""
