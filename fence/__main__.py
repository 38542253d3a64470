from fence.cli.main import main

main()
