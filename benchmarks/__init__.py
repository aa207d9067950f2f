"""`python -m benchmarks` times every feature. Each module beside it is a study, with a command of its own."""

from nearkin.core.environment import configure_thread_pools

configure_thread_pools()  # as the command does
