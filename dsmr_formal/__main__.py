from dsmr_formal.cli import main

main()
