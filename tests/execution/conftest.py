from tests.helpers.builds import finished_db, finished_db_template, input_fasta, run_build

__all__ = ["finished_db", "finished_db_template", "input_fasta", "run_build"]
