"""What a question gives back: its rows, frame, text, HTML, plots and files."""
