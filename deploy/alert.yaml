# Sends a message whenever a refresh is held, fails or crashes.
#
#   prefect block ls                # find the id of a notification block, such as an email or Slack one
#   prefect automation create --from-file deploy/alert.yaml

name: halengine-needs-attention
trigger:
  type: event
  posture: Reactive
  threshold: 1
  expect: [prefect.flow-run.Held, prefect.flow-run.Failed, prefect.flow-run.Crashed]
  match_related:
    prefect.resource.role: flow
    prefect.resource.name: halengine-analysis
  for_each: [prefect.resource.id]
actions:
  - type: send-notification
    block_document_id: 00000000-0000-0000-0000-000000000000 # your block's id
    subject: "halengine: {{ flow_run.state.name }}"
    body: "{{ flow_run.parameters.study }}: {{ flow_run.state.message }}"
