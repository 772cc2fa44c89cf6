apiVersion: v2
name: berth
description: MicroVM sandboxes for AI agents
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
