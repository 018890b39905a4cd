"""The figures of healthy hardware: learned from runs, approved by a person."""
