//! The least of a client: it logs in, and runs scripts.

use arrow_array::RecordBatch;
use bytes::BufMut;
use tabletide_model::{Result, Schema, ensure, error};

use crate::Socket;
use crate::codec::Reader;
use crate::limits::{CONNECTION_BYTES, SCRIPT_BYTES};
use crate::value::Object;

/// Something that a script has printed, or has as its value.
pub enum Printed {
    /// As DolphinDB spells it.
    Text(String),
    /// A table's columns and rows.
    Table(Schema, RecordBatch),
}

/// One session, whose variables last from one script to the next.
pub struct Client(Socket);

impl Client {
    /// Logs in. An empty user is nobody.
    pub async fn connect(
        socket: Socket,
        project: &str,
        user: &str,
        password: &str,
    ) -> Result<Self> {
        let is_one_line =
            !user.contains('\n') && !password.contains('\n') && !project.contains('\n');
        ensure!(is_one_line, Invalid, "a name or a password cannot have a line break");
        let mut client = Self(socket);
        client
            .ask(&format!("connect\nlogin\n{user}@{project}\n{password}\nfalse"), &mut |_| ())
            .await?;
        Ok(client)
    }

    /// Runs a script, and hands over what it prints and then its value.
    pub async fn run(&mut self, script: &str, mut show: impl FnMut(Printed)) -> Result<()> {
        ensure!(
            script.len() <= SCRIPT_BYTES,
            Limit,
            "a script may have at most {} MiB",
            SCRIPT_BYTES >> 20
        );
        match self.ask(&format!("script\n{script}"), &mut show).await? {
            Object::Void => {}
            Object::Table(table) => show(Printed::Table(table.schema()?, table.batch()?)),
            other => show(Printed::Text(other.to_string())),
        }
        Ok(())
    }

    async fn ask(&mut self, command: &str, show: &mut impl FnMut(Printed)) -> Result<Object> {
        let Socket { input, output, .. } = &mut self.0;
        output.push(|out| {
            out.put_slice(format!("API2 0 {} / 32_1_4_2\n{command}", command.len()).as_bytes());
            Ok(())
        })?;
        output.flush().await?;
        input.allow(CONNECTION_BYTES);
        let mut head = input.until(b'\n').await?;
        while head == "MSG" {
            show(Printed::Text(input.until(0).await?));
            head = input.until(b'\n').await?;
        }
        let count = head.split(' ').nth(1).and_then(|count| count.parse().ok());
        let count = count
            .ok_or_else(|| error!(Protocol, "that server does not speak DolphinDB's protocol"))?;
        let status = input.until(b'\n').await?;
        ensure!(status == "OK", Failed, "{status}");
        Ok(Reader::objects(input, count).await??.pop().unwrap_or_default())
    }
}
