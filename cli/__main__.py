from acptree.cli.main import main

main()
