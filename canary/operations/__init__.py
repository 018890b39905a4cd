"""What a person can ask for. A command and its route call the same function here."""
