//! One statement of a text, and the limits on its size.

mod census;

use std::collections::HashSet;

use crosslane_runtime::{Error, Result, require};
use datafusion::common::Location;
use datafusion::sql::parser::{self, DFParserBuilder};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

pub(crate) use self::census::{Census, MOST_COLUMNS};
use crate::failure::of_planning;
use crate::names::fold;

const MOST_BYTES: usize = 16 << 20;
/// A chain of operators is a tree as deep as it is long, and this bounds the stack that dropping one takes.
const MOST_TOKENS: usize = 500_000;
const MOST_NESTING: usize = 100;

/// One statement, which knows its place in the text that it came from.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) tokens: Vec<TokenWithSpan>,
}

impl Statement {
    /// The statements of a text, which semicolons separate.
    pub fn split(text: &str) -> Result<Vec<Self>> {
        require!(text.len() <= MOST_BYTES, "a text of SQL may have {} MiB", MOST_BYTES >> 20);
        let tokens = Tokenizer::new(&GenericDialect, text.trim_start_matches('\u{feff}')).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| {
            Error::Invalid(format!(
                "at line {}, column {}: {}",
                error.location.line, error.location.column, error.message
            ))
        })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        let statements = tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
        let checked = |tokens: &[TokenWithSpan]| {
            require!(tokens.len() <= MOST_TOKENS, "a statement may have {MOST_TOKENS} words and signs");
            Ok(Self { tokens: tokens.to_vec() })
        };
        statements.map(checked).collect()
    }

    /// Whether a text ends in a semicolon that is in no string or comment, so that a prompt need not wait for more.
    pub fn is_complete(text: &str) -> bool {
        let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
        tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
    }

    /// The statement of a text that must have just one.
    pub fn only(text: &str) -> Result<Self> {
        let count = |found: Vec<Self>| Error::Invalid(format!("expected one statement, and found {}", found.len()));
        <[Self; 1]>::try_from(Self::split(text)?).map(|[only]| only).map_err(count)
    }

    /// The files and folders that it selects from by their paths. One that does not parse has none.
    pub fn paths(&self) -> Vec<String> {
        let statement = self.clone();
        crate::threads::wait(&Default::default(), async move { Ok(statement.parse()?.1.paths) }).unwrap_or_default()
    }

    /// Says of a column whether any word of the statement could stand for it.
    pub(crate) fn names(&self) -> impl Fn(&str) -> bool + use<> {
        let word =
            |token: &TokenWithSpan| if let Token::Word(word) = &token.token { Some(fold(&word.value)) } else { None };
        let words = HashSet::<_>::from_iter(self.tokens.iter().filter_map(word));
        move |name| words.contains(&fold(name))
    }

    pub(crate) fn start(&self) -> Location {
        self.tokens[0].span.start.into()
    }

    /// The caller needs a large stack.
    pub(crate) fn parse(&self) -> Result<(parser::Statement, Census)> {
        let mut tokens = self.tokens.clone();
        // An error at the end of the statement then has a position too.
        let end = tokens[tokens.len() - 1].span.end;
        tokens.push(TokenWithSpan::at(Token::SemiColon, end, end));
        let parsed = DFParserBuilder::new(tokens)
            .with_recursion_limit(MOST_NESTING)
            .build()
            .and_then(|mut it| it.parse_statements());
        let statement = match parsed {
            Ok(mut statements) => statements.pop_front().expect("it has a token"),
            Err(error) if error.to_string().contains("RecursionLimitExceeded") => {
                return Err(Error::Invalid(format!(
                    "a statement may nest parentheses and subqueries {MOST_NESTING} deep"
                )));
            }
            Err(error) => return Err(of_planning(&error, self.start())),
        };
        Census::of(&statement).map(|census| (statement, census))
    }
}
