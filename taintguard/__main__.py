from taintguard.cli import main

raise SystemExit(main())
