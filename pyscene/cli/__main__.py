from pyscene.cli import main

main()
