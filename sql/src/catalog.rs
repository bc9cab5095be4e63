//! A session's tables, and those that only a scope of it has.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider,
    SchemaProvider, TableProvider,
};
use datafusion::common::{Result, TableReference};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use crate::Statement;
use crate::spellings::Spellings;

type ByName<T> = Arc<Mutex<BTreeMap<String, T>>>;

#[derive(Clone)]
pub(crate) struct Catalog {
    context: SessionContext,
    /// Those of the context's tables, views and prepared statements.
    spellings: ByName<Spellings>,
    /// A scope's own tables, which hide the context's.
    locals: Option<ByName<(Arc<dyn TableProvider>, Spellings)>>,
}

fn lock<T>(shared: &ByName<T>) -> MutexGuard<'_, BTreeMap<String, T>> {
    shared.lock().expect("no holder panics")
}

impl Catalog {
    pub(crate) fn new(context: &SessionContext) -> Self {
        Self { context: context.clone(), spellings: Arc::default(), locals: None }
    }

    /// What is added to the result stays out of this one.
    pub(crate) fn scope(&self) -> Self {
        Self { locals: Some(Arc::new(Mutex::new(self.locals()))), ..self.clone() }
    }

    fn locals(&self) -> BTreeMap<String, (Arc<dyn TableProvider>, Spellings)> {
        self.locals.as_ref().map(|locals| lock(locals).clone()).unwrap_or_default()
    }

    pub(crate) fn add(&self, name: &str, table: Arc<dyn TableProvider>, spellings: Spellings) -> Result<()> {
        if let Some(locals) = &self.locals {
            lock(locals).insert(name.to_owned(), (table, spellings));
            return Ok(());
        }
        // The lock keeps two threads that replace one table from finding each other's in the way.
        let mut all = lock(&self.spellings);
        let replaced = self.context.deregister_table(TableReference::bare(name))?;
        self.context.register_table(TableReference::bare(name), table)?;
        all.insert(name.to_owned(), spellings);
        // Dropping a table may wait for the program that owns its memory.
        drop((all, replaced));
        Ok(())
    }

    /// For what a command has made of other tables.
    pub(crate) fn inherit(&self, name: &str, spellings: &Spellings) {
        lock(&self.spellings).insert(name.to_owned(), spellings.clone());
    }

    pub(crate) async fn table(&self, name: &str) -> Option<Arc<dyn TableProvider>> {
        match self.locals().remove(name) {
            Some((table, _)) => Some(table),
            None => self.context.table_provider(TableReference::bare(name)).await.ok(),
        }
    }

    /// Those of the tables that a statement may mean, by its words and by these paths.
    pub(crate) fn spellings(&self, statement: &Statement, paths: &[String]) -> Spellings {
        let (locals, shared, is_word) = (self.locals(), lock(&self.spellings), statement.names());
        let unhidden = shared.iter().filter(|(name, _)| !locals.contains_key(*name));
        let all = locals.iter().map(|(name, (_, spellings))| (name, spellings)).chain(unhidden);
        all.filter(|(name, _)| is_word(name) || paths.contains(name)).map(|(_, spellings)| spellings).collect()
    }

    /// A state in which to bind a statement. The plan then holds its tables, and needs their names no longer.
    pub(crate) async fn state(&self) -> Result<SessionState> {
        let (mut state, locals) = (self.context.state(), self.locals());
        let (shared, defaults) = (state.catalog_list(), &state.config_options().catalog);
        let Some(catalog) = shared.catalog(&defaults.default_catalog).filter(|_| !locals.is_empty()) else {
            return Ok(state);
        };
        let (catalogs, schemas, tables) =
            (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new(), MemorySchemaProvider::new());
        for name in catalog.schema(&defaults.default_schema).iter().flat_map(|schema| schema.table_names()) {
            if !locals.contains_key(&name)
                && let Some(table) = self.table(&name).await
            {
                tables.register_table(name, table)?;
            }
        }
        locals.into_iter().try_for_each(|(name, (table, _))| tables.register_table(name, table).map(drop))?;
        for name in catalog.schema_names() {
            catalog.schema(&name).map(|schema| schemas.register_schema(&name, schema)).transpose()?;
        }
        schemas.register_schema(&defaults.default_schema, Arc::new(tables))?;
        for name in shared.catalog_names() {
            shared.catalog(&name).and_then(|catalog| catalogs.register_catalog(name, catalog));
        }
        catalogs.register_catalog(defaults.default_catalog.clone(), Arc::new(schemas));
        state.register_catalog_list(Arc::new(catalogs));
        Ok(state)
    }
}
