from stepwire_service.cli import main

main(prog_name="stepwire")
