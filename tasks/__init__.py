"""Steps of the pipeline that touch files, databases and Prefect tasks."""
