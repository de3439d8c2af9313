from station.cli import main

main(prog_name="station")
