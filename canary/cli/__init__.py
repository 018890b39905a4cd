"""Arguments and presentation. Commands import their work late, so that --help stays quick."""
