//! The `Attachments` API.

use berth_history::{Reader, Window};
use berth_proto::{
    Reply,
    v1::{
        ListAttachmentEventsRequest, ListAttachmentEventsResponse, ListAttachmentsRequest, ListAttachmentsResponse,
        attachments_server::Attachments,
    },
};
use berth_runtime::Pager;
use tonic::Request;

pub struct Api {
    pub history: Reader,
}

#[tonic::async_trait]
impl Attachments for Api {
    async fn list_attachments(&self, request: Request<ListAttachmentsRequest>) -> Reply<ListAttachmentsResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let window = Window { after: pager.after(), limit: pager.limit() };
        let rows = self.history.attachments(&request.filter.unwrap_or_default(), window).await?;
        let (attachments, next_page_token) = pager.cut(rows);
        Ok(ListAttachmentsResponse { attachments, next_page_token }.into())
    }

    async fn list_attachment_events(
        &self,
        request: Request<ListAttachmentEventsRequest>,
    ) -> Reply<ListAttachmentEventsResponse> {
        let mut request = request.into_inner();
        let pager = Pager::take(&mut request, |it| (&mut it.page_size, &mut it.page_token))?;
        let window = Window { after: pager.after(), limit: pager.limit() };
        let rows = self.history.attachment_events(&request.filter.unwrap_or_default(), window).await?;
        let (events, next_page_token) = pager.cut(rows);
        Ok(ListAttachmentEventsResponse { events, next_page_token }.into())
    }
}
