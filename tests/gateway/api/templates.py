"""Bodies with blanks for the ids that the `furnish` fixture gives."""

import time

CONFIG = {
    "schema": "dharma.learning-policy/v1",
    "name": "Support",
    "managedAgentId": None,
    "endpointId": "{endpointId}",
    "evaluationContractId": "{contractId}",
    "evidencePolicyId": "{evidencePolicyId}",
    "generationBindingId": "{bindingId}",
    "evaluationBindingId": "{bindingId}",
    "batchSize": 100,
    "promotionMode": "automatic_gated",
    "dailyCapMicrousd": 1_000_000,
    "monthlyCapMicrousd": 10_000_000,
    "state": "enabled",
}
OBSERVATION = {
    "schema": "dharma.learning-observation/v1",
    "logicalRequestId": "observed",
    "completedAtMs": time.time_ns() // 1_000_000,
    "status": "completed",
    "model": "gemini-3.8-flash",
    "originalInstructions": "Ours.",
    "request": {"contents": [{"parts": [{"text": "Hi"}]}]},
    "response": {"candidates": [{"finishReason": "STOP"}]},
    "decoding": {"maxOutputTokens": 5},
    "attachmentFingerprints": [],
    "providerReceiptId": None,
    "activeSkillHash": None,
}
CHUNK = {
    "kind": "chunk",
    "organizationId": "{orgId}",
    "policyId": "{policyId}",
    "policyRevision": 1,
    "endpointId": "{endpointId}",
    "logicalRequestId": "pinned",
    "pinId": "{pinId}",
    "captureHash": "sha256:" + "0" * 64,
    "captureBytes": 2,
    "chunkCount": 1,
    "index": 0,
    "dataBase64": "e30=",
}


def fill(value, ids):
    if isinstance(value, dict):
        return {name: fill(each, ids) for name, each in value.items()}
    if isinstance(value, list):
        return [fill(each, ids) for each in value]
    return value.format(**ids) if isinstance(value, str) else value
