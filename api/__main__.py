from cse.cli import run

run()
