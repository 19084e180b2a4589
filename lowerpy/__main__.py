from lowerpy.cli import main

main(prog_name="lowerpy")
