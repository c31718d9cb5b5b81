from dronedet.cli import main

main()
