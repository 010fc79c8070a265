"""The two adapters. They move bytes in and a reply out; every decision is the pipeline's."""
