from appliance.control.cli import main

main()
