"""The minimum role for each route, by its function's name. An unlisted route is refused."""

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
        *("list_moves", "get_row_schema", "get_model_openapi", "get_model_docs"),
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
        *("show_monitor", "show_datasets", "show_dataset"),
    ],
    Role.ADMIN: [
        *("delete_model", "delete_version", "delete_alias", "delete_dataset"),
        *("set_schedule", "delete_schedule", "send_test_message"),
        *("set_monitoring", "erase_prediction", "delete_batch"),
    ],
}

ROLES = {route: role for role, routes in _ROUTES.items() for route in routes}
