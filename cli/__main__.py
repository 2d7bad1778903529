from divshift.cli.main import main

main()
