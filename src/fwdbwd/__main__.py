from fwdbwd.cli.main import main

raise SystemExit(main())
