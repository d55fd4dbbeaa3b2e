// SPDX-License-Identifier: GPL-2.0

//! How a check ended.

use std::fmt;

use anyhow::Result;
use ferry::Errno;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Failed,
    NotOffered,
    Skipped,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub result: Verdict,
    pub why: Option<String>,
}

/// The error of a check that this host keeps from running, through no fault of the adapter.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

impl Outcome {
    pub const NOT_OFFERED: Self = Self {
        result: Verdict::NotOffered,
        why: None,
    };

    pub fn failed(why: impl Into<String>) -> Self {
        Self {
            result: Verdict::Failed,
            why: Some(why.into()),
        }
    }

    pub fn skipped(why: impl Into<String>) -> Self {
        Self {
            result: Verdict::Skipped,
            why: Some(why.into()),
        }
    }

    pub fn of(result: Result<()>) -> Self {
        let Err(error) = result else {
            return Self {
                result: Verdict::Passed,
                why: None,
            };
        };
        match (error.downcast_ref(), error.downcast_ref::<ferry::Error>()) {
            (Some(Skip(why)), _) => Self::skipped(why),
            (_, Some(quota)) if quota.errno() == Errno::DQUOT => Self::skipped(quota.explanation()),
            _ => Self::failed(format!("{error:#}")),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::NotOffered => "not offered",
            Self::Skipped => "skipped",
        })
    }
}
