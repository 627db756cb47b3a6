//! How DataFusion is set up.

use std::sync::{Arc, LazyLock};

use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder, SessionStateDefaults as Defaults};
use datafusion::prelude::SessionConfig;
use tabletide_model::Result;

use crate::errors::explain;
use crate::exact::Exact;
use crate::{Limits, bounded, by_symbol};

/// It is given no file formats and no folder to spill to, so it has no way to the server's files.
pub(crate) fn new(limits: &Limits) -> Result<SessionState> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_limit(limits.memory_bytes, 1.0)
        .with_disk_manager_builder(
            DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
        )
        .build_arc()
        .map_err(explain)?;
    let mut config = SessionConfig::new().with_target_partitions(limits.threads.max(1));
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.collect_spans = true;
    // A scan splits itself, and leaving it whole keeps its rows in order.
    options.optimizer.enable_round_robin_repartition = false;
    options.execution.sort_spill_reservation_bytes = 0;
    Ok(SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_file_formats(Vec::new())
        .with_table_factories(Default::default())
        .with_scalar_functions(bounded::guard(Defaults::default_scalar_functions()))
        .with_analyzer_rule(Arc::new(Exact))
        .with_physical_optimizer_rule(Arc::new(by_symbol::Rule))
        .build())
}

/// For plans and expressions that DataFusion does not run as queries, so that no limit applies.
pub(crate) fn for_rows() -> Result<&'static SessionState> {
    static STATE: LazyLock<Result<SessionState>> = LazyLock::new(|| new(&Limits::default()));
    STATE.as_ref().map_err(Clone::clone)
}
