from canary.cli.main import main

main()
