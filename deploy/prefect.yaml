# Refreshes one study on a schedule, on any worker that has halengine installed.
#
#   export HALENGINE_STUDY=/srv/studies/study.toml HALENGINE_OUT=/srv/reports HALENGINE_STORE=/srv/store
#   export HALENGINE_CRON="0 6 * * 1"    # five fields: Prefect reads a sixth as seconds
#   prefect work-pool create halengine --type process
#   prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
#   prefect worker start --pool halengine
#
# For another study, copy the deployment and give it its own name and parameters.

name: halengine

# The flow comes from the installed package, so there is no code to fetch.
build: []
push: []
pull: []

deployments:
  - name: refresh
    entrypoint: halengine.flows.analysis.analyse_study
    parameters:
      # Absolute paths, as the worker sees them. The store may be s3://bucket/prefix.
      study: "{{ $HALENGINE_STUDY }}"
      out: "{{ $HALENGINE_OUT }}"
      store: "{{ $HALENGINE_STORE }}"
      dask: "{{ $HALENGINE_DASK }}"
    schedules:
      - cron: "{{ $HALENGINE_CRON }}"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: halengine
      job_variables:
        env:
          PYTHONIOENCODING: utf-8
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
