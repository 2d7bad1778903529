from divshift.cli.main import run

run()
