from layertap.cli import main

main(prog_name="layertap")
