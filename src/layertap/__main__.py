from layertap.cli import script

script()
