"""What is believed before the history has its say: of the impedances, of errors that last, and of errors that vary."""
