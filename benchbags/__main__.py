from benchbags.cli import main

main()
