"""What a program says before any data: its names, and the networkx graph of its statements."""
