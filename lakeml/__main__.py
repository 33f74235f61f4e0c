from lakeml.cli.main import main

main()
