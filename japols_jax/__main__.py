from japols_jax.cli import main

raise SystemExit(main())
