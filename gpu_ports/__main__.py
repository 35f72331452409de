import sys

from gpu_ports.cli import main

sys.exit(main())
