"""The minimum role for each route, by its function's name. An unlisted route is refused.

A route whose path has `/models/{name}` needs that role for that model. Any other needs it for all
models, unless it is in `FILTERED`.
"""

from app.config.roles import Role

PROBES = frozenset({"check_liveness", "check_readiness", "v2_live", "v2_ready"})
"""The health probes, which any client may call without a key."""

_ROUTES = {
    Role.GUEST: [
        *PROBES,
        *("get_root", "get_docs", "get_openapi", "static"),
        *("get_login", "log_in", "log_out", "open_console"),
    ],
    Role.PREDICT: [
        *("predict", "predict_file", "project", "get_metrics"),
        *("list_algorithms", "list_models", "get_model", "list_versions", "get_version"),
        *("list_moves", "get_row_schema", "get_model_openapi", "get_model_docs", "get_card"),
        # `job_access` also checks whose job it is.
        *("list_jobs", "get_job", "get_result", "cancel_job", "delete_job"),
        *("v1_list_models", "v1_model_ready", "v1_predict"),
        *("show_model", "show_versions", "try_model", "show_jobs", "show_job"),
        *("v2_server", "v2_model", "v2_model_ready", "v2_infer"),
    ],
    Role.TRAIN: [
        *("train", "train_file", "import_version", "export_version", "get_parameters"),
        *("evaluate", "evaluate_file", "compare", "compare_file"),
        *("measure_drift", "measure_file_drift", "set_alias", "roll_back_alias"),
        *("upload_dataset", "list_datasets", "get_dataset", "list_connections"),
        *("get_monitoring", "get_monitor", "add_outcomes"),
        *("list_predictions", "get_prediction"),
        *("get_schedule", "run_schedule", "list_runs"),
        *("show_monitor", "show_schedule", "list_consequences", "show_datasets", "show_dataset"),
    ],
    Role.ADMIN: [
        *("delete_model", "delete_version", "delete_alias", "delete_dataset"),
        *("set_schedule", "delete_schedule", "send_test_message"),
        *("set_monitoring", "erase_prediction", "delete_batch"),
    ],
}

ROLES = {route: role for role, routes in _ROUTES.items() for route in routes}

FILTERED = frozenset(
    [
        *("list_algorithms", "v2_server", "get_metrics", "list_models", "v1_list_models"),
        *("list_jobs", "get_job", "get_result", "cancel_job", "delete_job"),
        *("upload_dataset", "list_datasets", "get_dataset", "delete_dataset", "list_connections"),
        *("show_jobs", "show_job", "show_datasets", "show_dataset"),
    ]
)
"""The routes that name no model, and show a role for some models only what belongs to those."""
